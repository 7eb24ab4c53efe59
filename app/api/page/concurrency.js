// Helpers that control overlapping asynchronous calls.

/**
 * Wrap `task(signal, ...args)` so that each call aborts the previous one. A slow response then neither delays nor
 * overwrites a later one. Errors from aborted calls are ignored.
 */
export function abortPreviousCall(task) {
  let controller;
  return async (...args) => {
    controller?.abort();
    controller = new AbortController();
    const { signal } = controller;
    try {
      await task(signal, ...args);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  };
}

/** Wrap `task` so that calls run serially. Calls made during a run share one further run, so no queue builds up. */
export function coalesceCalls(task) {
  let lastRun = Promise.resolve();
  let isQueued = false;
  const runTask = () => {
    isQueued = false;
    return task();
  };
  return async () => {
    if (!isQueued) lastRun = lastRun.then(runTask, runTask);
    isQueued = true;
    // Give the caller a separate promise: the next run marks a rejection of `lastRun` as handled, which would hide it.
    await lastRun;
  };
}

/** Wrap `task(argument)` so that a call is ignored while another with the same `argument` is running. */
export function ignoreDuplicateCalls(task) {
  const activeArguments = new Set();
  return async (argument) => {
    if (activeArguments.has(argument)) return;
    activeArguments.add(argument);
    await task(argument).finally(() => activeArguments.delete(argument));
  };
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
