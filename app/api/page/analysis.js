// Requests the faces of an image with the current search options.

import { callApi, checkImageSize, ignoreErrorCodes, session } from "./api.js";
import { getElement } from "./dom.js";
import { getLandmarkOptions, getSearchOptions } from "./search-options.js";

/** Call `encode` on `file`, and `identify` too if a key is set. Returns the merged responses. */
export async function analyseImage(file, isLive, signal) {
  checkImageSize(file);
  const searchOptions = getSearchOptions();
  const { components, dense_landmarks: hasLandmarks } = await callApi("GET", "model", { signal });
  getElement("dense-landmarks").disabled = !hasLandmarks;
  const landmarkOptions = hasLandmarks ? getLandmarkOptions() : {};
  const postImage = async (route, query) => ({
    query,
    response: await callApi("POST", route, { query, body: file, signal }),
  });
  const [encode, identify] = await Promise.all([
    postImage("encode", { components, ...searchOptions, ...landmarkOptions }),
    session.key && postImage("identify", searchOptions).catch(ignoreErrorCodes("model_cannot_match")),
  ]);
  const faces = encode.response.faces.map((face, index) => ({ ...identify?.response.faces[index], ...face }));
  return { ...encode.response, faces, file, isLive, searchOptions, landmarkOptions, calls: { encode, identify } };
}

/** Return `result` if it has the current search options, and otherwise analyse its file again. */
export function applyCurrentOptions(result) {
  const isCurrent = JSON.stringify(result.searchOptions) === JSON.stringify(getSearchOptions());
  return isCurrent ? result : analyseImage(result.file, result.isLive);
}
