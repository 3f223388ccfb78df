// A key is its fields' values, joined by a character that no value holds.

export const SEPARATOR = "\0";
// Letters that Unicode does not take apart into a plain letter and a mark.
const PLAIN = { ß: "ss", ø: "o", ł: "l", đ: "d", ð: "d", þ: "th", æ: "ae", œ: "oe", ı: "i", ς: "σ" };

export const keyText = (key, fields) =>
  fields.length === 0
    ? "total"
    : key
        .split(SEPARATOR)
        .map((value) => value || "(empty)")
        .join(" · ");

/** Without case, accents, or what stands between fields. */
export const folded = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .replace(/[ßøłđðþæœıς]/g, (letter) => PLAIN[letter])
    .replace(/[\s\0·,]+/g, " ")
    .trim();

/** Of [key, folded key] pairs, the keys that hold every word of the text. One that is exactly the text comes first. */
export function matching(pairs, text) {
  const wanted = folded(text);
  const words = wanted.split(" ");
  const found = pairs.filter(([, plain]) => words.every((word) => plain.includes(word)));
  return (wanted ? found.sort((a, b) => (b[1] === wanted) - (a[1] === wanted)) : found).map(([key]) => key);
}
