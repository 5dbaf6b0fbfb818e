// Calls the server. The URLs are relative, so they include the token in the page's path.

// Resolves to the response's JSON, or to { error } if the request failed.
export async function sendRequest(name, parameters) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(parameters) };
  try {
    const response = await fetch(`api/${name}`, options);
    if (response.headers.get("content-type") === "application/json") return await response.json();
    return { error: `error: ${await response.text()}` };
  } catch {
    return { error: "error: the server did not respond" };
  }
}
