// Numbers and times, for people. An ad may hold anything, so what is no number is a dash.

const NONE = "–";
const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

const numeric = (format) => (value) => (Number.isFinite(value) ? format(value) : NONE);

export const sum = (numbers) => numbers.reduce((total, one) => total + (one ?? 0), 0);
export const count = numeric(plain.format);
export const about = numeric(rough.format);
export const percent = numeric((share) => `${Math.floor(share * 100 + 1e-9)}%`);
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = ({ message, fix }) => `${capital(message)}${fix ? `; ${fix}` : ""}.`;

export const duration = numeric((seconds) => {
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const [unitS, perLarge, large, small] =
    seconds < 3_600
      ? [1, 60, "min", "s"]
      : seconds < 86_400
        ? [60, 60, "h", "min"]
        : [3_600, 24, "d", "h"];
  const units = Math.round(seconds / unitS);
  const rest = units % perLarge;
  return `${Math.floor(units / perLarge)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
});

export const size = numeric((mib) => {
  const power = Math.max(-1, Math.min(2, Math.floor(Math.log2(mib || 1) / 10)));
  const amount = mib / 1024 ** power;
  return `${+amount.toFixed(amount < 10 ? 1 : 0)} ${["KiB", "MiB", "GiB", "TiB"][power + 1]}`;
});

export const ago = numeric((date) => {
  const seconds = Date.now() / 1000 - date;
  return seconds < 60 ? "just now" : `${duration(seconds).split(" ", 2).join(" ")} ago`;
});

export const dated = numeric((date) =>
  new Date(date * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }),
);

export function commandLine(argv) {
  const quoted = (word) =>
    /^[\w@%+=:,./{}-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return argv.map(quoted).join(" ");
}
