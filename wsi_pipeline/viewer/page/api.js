// Requests to the server. Its addresses are relative, and so carry the link's token.

export const address = (name, query = {}) => `api/${name}?${new URLSearchParams(query)}`;

/** A GET, or with a body a POST. Throws the server's own words if it refuses. */
export async function ask(name, query, body) {
  const options = body && { method: "POST", body: JSON.stringify(body), referrerPolicy: "origin" };
  const response = await fetch(address(name, query), options).catch(() => {
    throw new Error("The viewer has stopped. Start it again, and open its new link.");
  });
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
