// Tables that sort, filter and turn pages, so that a thousand rows cost what twenty do.

const PAGE_ROWS = 20;
const collator = new Intl.Collator("en", { numeric: true });

// A column is {title, value(row), show(value, row), text, hint}. Only the first two are needed.
function plainTable(columns, rows, head = ({ title }) => title) {
  const cell = (tag, { text }, content, more) => element(tag, { className: text ? "text" : "", ...more }, content);
  const line = (row) => element("tr", { className: row.marked ? "marked" : "" }, columns.map((column) =>
    cell("td", column, (column.show ?? String)(column.value(row), row))));
  const titles = columns.map((column) => cell("th", column, head(column), { ariaSort: column.order ?? null, title: column.hint ?? "" }));
  return element("div", { className: "scroll" },
    element("table", null, element("thead", null, element("tr", null, titles)), element("tbody", null, rows.map(line))));
}

class Table {
  constructor(card, noun) {
    [this.head, this.body] = [element("div"), element("div")];
    this.filter = element("input", { type: "search", placeholder: `Filter ${noun}`, ariaLabel: `Filter ${noun}`, oninput: () => this.turnTo(0) });
    fill(card, element("div", { className: "table-head" }, this.head, this.filter), this.body);
    Object.assign(this, { page: 0, sorted: null, direction: 1 });
  }

  show(head, columns, rows) {
    fill(this.head, head);
    Object.assign(this, { columns: columns.filter(Boolean), rows });
    this.filter.hidden = rows.length < 6 && !this.filter.value;
    this.turnTo(this.page);
  }

  sortBy(title) {
    this.direction = this.sorted === title ? -this.direction : 1;
    this.sorted = title;
    this.turnTo(0);
  }

  matching() {
    const wanted = this.filter.value.trim().toLowerCase();
    const texts = this.columns.filter((column) => column.text);
    const rows = this.rows.filter((row) => !wanted || texts.some(({ value }) => String(value(row)).toLowerCase().includes(wanted)));
    const value = this.columns.find(({ title }) => title === this.sorted)?.value;
    const compare = (a, b) => (a == null || b == null ? (a == null) - (b == null)
      : this.direction * (typeof a === "string" ? collator.compare(a, b) : a - b));
    return value ? rows.sort((a, b) => compare(value(a), value(b))) : rows;
  }

  turnTo(page) {
    const rows = this.matching();
    const last = Math.max(0, Math.ceil(rows.length / PAGE_ROWS) - 1);
    const first = (this.page = Math.max(0, Math.min(page, last))) * PAGE_ROWS;
    const order = this.direction > 0 ? "ascending" : "descending";
    const columns = this.columns.map((column) => ({ ...column, order: column.title === this.sorted ? order : null }));
    const head = ({ title }) => element("button", { onclick: () => this.sortBy(title) }, title);
    const turn = (text, step) => element("button", { onclick: () => this.turnTo(this.page + step) }, text);
    refill(this.body,
      this.rows.length && plainTable(columns, rows.slice(first, first + PAGE_ROWS), head),
      this.rows.length && !rows.length && element("p", null, "Nothing matches the filter."),
      last && element("div", { className: "pages" },
        `${whole(first + 1)} to ${whole(Math.min(rows.length, first + PAGE_ROWS))} of ${whole(rows.length)}`, turn("Previous", -1), turn("Next", 1)));
  }
}
