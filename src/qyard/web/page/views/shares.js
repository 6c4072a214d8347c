// Fair share: who has used how much, and whose turn is next.

import { h } from "../dom.js";
import { card, heading, meter, note, pager, table } from "../parts.js";
import { ask } from "../pool.js";
import { about, count, percent, sum } from "../words.js";

const USERS_PER_PAGE = 50;

export async function shares(query, kept, me) {
  const { users, resources } = await ask("shares");
  const start = Number(query.start ?? 0);
  const stop = start + USERS_PER_PAGE;
  const used = sum(users.map((one) => one.usage_cpu_s));
  const share = (part, kind) => [meter(part, kind), note(percent(part || 0))];
  const rows = users.map((one, place) => ({ ...one, turn: place + 1 })).slice(start, stop);
  const draw = () => [
    heading("Shares", { below: "Whoever has lately used least, for their weight, goes first" }),
    card(
      "Users",
      null,
      table(
        rows,
        [
          ["Turn", (one) => one.turn],
          [
            "User",
            (one) =>
              h(
                "div.named",
                null,
                h("span.name", null, one.user),
                one.user === me.user && h("span.tag", null, "you"),
              ),
            "wide",
          ],
          users.some((one) => one.group) && ["Group", (one) => one.group, "extra"],
          ["Weight", (one) => about(one.weight), "number extra"],
          ["Share of recent use", (one) => share(one.usage_cpu_s / used), "progress"],
          ["CPU hours", (one) => about(one.usage_cpu_s / 3_600), "number extra"],
          ["Running", (one) => count(one.running), "number extra"],
          ["Waiting", (one) => count(one.waiting), "number extra"],
        ],
        "Nobody has submitted anything yet.",
      ),
      pager("start", query.start, stop < users.length ? stop : null),
    ),
    resources.length > 0 &&
      card(
        "The pool's own resources",
        null,
        table(resources, [
          ["Name", (one) => one.name, "wide"],
          ["Use", (one) => share(one.used / one.limit), "progress"],
          ["Taken", (one) => `${about(one.used)} of ${about(one.limit)}`, "number"],
        ]),
      ),
  ];
  return { title: "Shares", draw };
}
