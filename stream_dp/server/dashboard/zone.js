// Times as text, on the calendar of a stream's time zone.

import { DAY } from "./format.js";

const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const FIELDS = ["year", "month", "day", "hour", "minute", "second"];

// These take a wall time: the instant at which a clock in UTC shows what the zone's clock does.
export const day = (wall) => `${new Date(wall).getUTCDate()} ${MONTHS[new Date(wall).getUTCMonth()]}`;
export const month = (wall) => `${MONTHS[new Date(wall).getUTCMonth()]} ${new Date(wall).getUTCFullYear()}`;
export const date = (wall) => `${day(wall)} ${new Date(wall).getUTCFullYear()}`;
export const clock = (wall, seconds = wall % 60_000 !== 0) =>
  new Date(wall).toISOString().slice(11, wall % 1000 ? 23 : seconds ? 19 : 16);

export class Zone {
  constructor(name = "UTC") {
    const numbers = Object.fromEntries(FIELDS.map((field) => [field, "numeric"]));
    this.name = name;
    this.format = new Intl.DateTimeFormat("en", {
      ...numbers,
      hourCycle: "h23",
      timeZone: name,
      timeZoneName: "short",
    });
  }

  #parts(time) {
    return Object.fromEntries(this.format.formatToParts(time).map((part) => [part.type, part.value]));
  }

  wall(time) {
    const parts = this.#parts(time);
    const [year, month, ...rest] = FIELDS.map((field) => Number(parts[field]));
    return Date.UTC(year, month - 1, ...rest, new Date(time).getUTCMilliseconds());
  }

  instant(wall) {
    const rough = 2 * wall - this.wall(wall);
    return wall + rough - this.wall(rough);
  }

  /** As the routes read it: 2024-01-31 or 2024-01-31T09:00:00. */
  text(time) {
    return new Date(this.wall(time)).toISOString().replace(/(T00:00:00)?(\.000)?Z$/, "");
  }

  /** As `text`, but in UTC where the zone's clocks show this time twice. */
  exactText(time) {
    const isRepeated = [-120, -60, -30, 30, 60, 120].some(
      (shift) => this.wall(time + shift * 60_000) === this.wall(time),
    );
    return isRepeated ? new Date(time).toISOString().replace(".000", "") : this.text(time);
  }

  moment(time) {
    const wall = this.wall(time);
    return wall % DAY === 0 ? date(wall) : `${date(wall)}, ${clock(wall)} ${this.#parts(time).timeZoneName}`;
  }

  /** Whole days are named by their first and last day, and anything else by its two ends. */
  span(start, end) {
    const [from, to] = [this.wall(start), this.wall(end)];
    if (from % DAY === 0 && to % DAY === 0) {
      const days = to - from === DAY ? date(from) : `${date(from)} to ${date(to - DAY)}`;
      return this.name === "UTC" ? days : `${days} (${this.name})`;
    }
    const seconds = from % 60_000 !== 0 || to % 60_000 !== 0;
    const last = `${date(from) === date(to - 1) ? "" : `${date(to)}, `}${clock(to, seconds)}`;
    const [before, after] = [start, end].map((time) => this.#parts(time).timeZoneName);
    return `${date(from)}, ${clock(from, seconds)}${before === after ? "" : ` ${before}`} to ${last} ${after}`;
  }
}
