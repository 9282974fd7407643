// The API client. It reads from the server or, in a report, from responses embedded in the page.

const embeddedResponses = JSON.parse(document.getElementById("responses").textContent);
export const isLive = embeddedResponses === null;

export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Must match the keys that report/html.py writes.
const getResponseKey = (path, { category, text } = {}) => [path, category, text].filter(Boolean).join("\n");

export const canFetch = (path, parameters) => isLive || getResponseKey(path, parameters) in embeddedResponses;

export function buildQueryString(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
}

export async function sendRequest(url, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    headers,
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new RequestError("The server is unreachable. Is `needstream serve` still running?");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new RequestError(detail ?? `The server returned HTTP ${response.status}. See its log.`, response.status);
}

export async function fetchData(path, parameters = {}) {
  if (isLive) return (await sendRequest(`api/${path}?${buildQueryString(parameters)}`)).json();
  if (canFetch(path, parameters)) return embeddedResponses[getResponseKey(path, parameters)];
  throw new RequestError("This report does not include that page. `needstream serve` shows every phrase and month.");
}

/** Uses fetch, because a link cannot send the Authorization header. */
export async function downloadExport(parameters) {
  const response = await sendRequest(`api/export?${buildQueryString(parameters)}`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = response.headers.get("Content-Disposition").match(/filename="(.*)"/)[1];
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
