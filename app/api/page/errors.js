// Converts the service's error details, which are written for API clients as "cause; hint", to user-facing messages.

const MESSAGES_BY_CODE = {
  unauthorized: "this needs one of the service’s keys",
  forbidden: "this needs the admin key",
  missing_image: "the file is empty; choose another",
  not_a_zip: "this is not a whole zip file; choose another",
  no_face: "no face was found; use a closer or clearer photo",
  no_such_face: "that face can no longer be found; choose the photo again",
  several_faces: "the photo has several faces; open it in the Photo view, and enrol the one you mean",
  face_already_enrolled: "this face is enrolled under another name; to change that, choose it in the Gallery",
  unknown_face: "that face has been erased meanwhile",
  unknown_person: "that person has been renamed or erased meanwhile",
  merge_target_missing: "the other person has been renamed or erased meanwhile, so nothing was changed",
  unknown_model: "that model has been deleted meanwhile",
  unknown_collection: "that collection has been erased meanwhile; select another",
  unknown_key: "that key has been revoked meanwhile",
  unknown_job: "the service no longer has a record of that",
  other_matching_space: "the active model has just changed; try again",
  not_found: "the service is not the release that this page came from; reload the page",
};
const HINTS_BY_CODE = {
  unsupported_format: "choose a photo of a common kind, such as a JPEG",
  unreadable_image: "choose a whole copy of it",
  too_many_pixels: "choose a smaller one",
  search_too_large: "raise “Smallest face” in the search options",
};
const IMPORT_OPTION_LABELS = { person_depth: "Which folder is the person", name_encoding: "Language of the names" };
const FIELD_LABELS = {
  person: "the name",
  name: "the name",
  search: "the name",
  metadata: "the metadata",
  components: "the number of eigenfaces",
};
const API_SYNTAX_PATTERN = /`|\/v1\/|\w[=_]\w|--\w|X-Request|\bsend\b/;

/** Return a user-facing message for an error's `code` and `detail`. Hints that mention API syntax are removed. */
export function formatErrorDetail(code, detail) {
  if (MESSAGES_BY_CODE[code]) return MESSAGES_BY_CODE[code];
  const [cause, ...hints] = detail.split("; ");
  const userHints = hints.flatMap((hint) => hint.split(", or ")).filter((hint) => !API_SYNTAX_PATTERN.test(hint));
  const optionLabel = IMPORT_OPTION_LABELS[detail.match(/`(person_depth|name_encoding)`/)?.[1]];
  if (optionLabel) return `${cause}; set “${optionLabel}” in the zip options`;
  const userCause = cause
    .replace(/^(?:\w+\.)*(\w+): (?:Input|String)/, (_, field) => FIELD_LABELS[field] ?? "the value")
    .replace(/^(?:[\w.]+: )?Value error, /, "");
  return [userCause, HINTS_BY_CODE[code] ?? userHints.join(", or ")].filter(Boolean).join("; ");
}
