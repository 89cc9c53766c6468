// Requests to the server. Its addresses are relative, and so carry the link's token.

const PATIENCE_MS = 60_000;
const OUT_OF_REACH = "The viewer cannot be reached. If it has stopped, start it again and open " +
  "its new link.";

/** The server has understood, and asking again will not help. */
export class Refusal extends Error {}

export const address = (name, query = {}) => `api/${name}?${new URLSearchParams(query)}`;

/** A GET, or with a body a POST. An error has the server's own words, if it gave any. */
export async function ask(name, query, body) {
  const post = body && { method: "POST", body: JSON.stringify(body), referrerPolicy: "origin" };
  let response, answer;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(address(name, query), { ...post, signal });
    answer = await response.text();
  } catch {
    throw new Error(OUT_OF_REACH);
  }
  if (response.ok) return JSON.parse(answer);
  throw response.status === 400 ? new Refusal(answer) : new Error(answer || OUT_OF_REACH);
}
