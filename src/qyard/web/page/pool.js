// Calls to the pool, through qs web.

const KEY = "qyard-key";

export class Refusal extends Error {
  constructor(status, { cause, fix }) {
    super(cause);
    Object.assign(this, { status, fix });
  }

  // As opposed to the pool's own no.
  get isSilence() {
    return this.status === 0 || this.status === 503;
  }
}

export function ask(call, body = {}, signal = null) {
  return post(`api/${call}`, body, signal);
}

// Trades the token of a link for a key, which all tabs then share.
export async function enter(token) {
  localStorage.setItem(KEY, (await post("open", { token })).key);
}

// For a costly call. It is made again only when `stamp` has changed and it has had a long rest.
export async function seldom(kept, stamp, call, body) {
  const last = kept[call];
  if (last && (last.stamp === stamp || performance.now() < last.dueMs)) return last.answer;
  const beganMs = performance.now();
  const answer = await ask(call, body);
  const restMs = Math.min(10_000, 30 * (performance.now() - beganMs));
  kept[call] = { stamp, answer, dueMs: performance.now() + restMs };
  return answer;
}

async function post(path, body, signal) {
  let response, answer;
  try {
    const headers = { "Qyard-Key": localStorage.getItem(KEY) ?? "" };
    response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal });
    answer = await response.json();
  } catch {
    const cause = response
      ? `qs web failed with status ${response.status}`
      : "qs web does not answer";
    throw new Refusal(0, { cause, fix: "see the terminal in which it ran" });
  }
  if (!response.ok) throw new Refusal(response.status, answer);
  return answer;
}
