// Loads and saves drafts. The server stores them, because the browser's storage is specific to a port.
// A draft is also in localStorage until the server confirms it, in case of a reload or a stopped server.

import { sendRequest } from "./requests.js";

// Requests run one at a time, so a load sees every earlier save.
let queue = Promise.resolve();
const enqueue = (task) => (queue = queue.then(task));
// The newest draft of each pair that the server has not confirmed.
const unsavedDrafts = new Map();

const getKey = ({ directoryKey, spec, policy }) => `draft:${JSON.stringify([directoryKey, spec, policy])}`;

// localStorage throws if it is full or disabled. The server's copy does not depend on it.
function tryStorage(operation) {
  try {
    return operation(localStorage);
  } catch {
    return null;
  }
}

// Resolves to { draft, isUnsaved, error }. draft is null if the pair has none.
export function loadDraft(pair) {
  return enqueue(async () => {
    const key = getKey(pair);
    const { draft = null, error } = await sendRequest("load_draft", { spec: pair.spec, policy: pair.policy });
    const unsaved = unsavedDrafts.get(key) ?? tryStorage((storage) => JSON.parse(storage.getItem(key)));
    if (unsaved && !(draft?.editTime > unsaved.editTime)) return { draft: unsaved, isUnsaved: true, error };
    tryStorage((storage) => storage.removeItem(key));
    return { draft, isUnsaved: false, error };
  });
}

// Resolves to {} or { error }, or to null if a newer draft of the pair was queued meanwhile.
export function saveDraft(pair, fields) {
  const key = getKey(pair), draft = { ...fields, editTime: Date.now() }, serialized = JSON.stringify(draft);
  unsavedDrafts.set(key, draft);
  tryStorage((storage) => storage.setItem(key, serialized));
  return enqueue(async () => {
    if (unsavedDrafts.get(key) !== draft) return null;
    const response = await sendRequest("save_draft", { spec: pair.spec, policy: pair.policy, draft });
    if (unsavedDrafts.get(key) !== draft) return null;
    if (!response.error) {
      unsavedDrafts.delete(key);
      tryStorage((storage) => storage.getItem(key) === serialized && storage.removeItem(key));
    }
    return response;
  });
}

addEventListener("beforeunload", (event) => {
  const isStored = ([key, draft]) => tryStorage((storage) => storage.getItem(key)) === JSON.stringify(draft);
  if (![...unsavedDrafts].every(isStored)) event.preventDefault();
});
