// The elements that the views share.
import { access } from './api-client.js';
import { createElement, flattenContent, type Content } from './dom.js';
import { updateParameters } from './navigation.js';

export const createNote = (...content: Content[]): Node =>
  createElement('p', { className: 'muted' }, content);

export const createTag = (text: string, variant: 'neutral' | 'danger' | 'success' = 'neutral'): Node =>
  createElement('span', { className: `tag ${variant}` }, text);

export const createStrong = (content: Content): Node => createElement('strong', {}, content);

export const createEmptyState = (text: string): Node =>
  createElement('p', { className: 'empty-state' }, text);

export const createGauge = (ratio: number, variant: 'neutral' | 'danger' | 'accent'): Node =>
  createElement('progress', { className: variant, value: Math.min(1, ratio), ariaHidden: 'true' });

/** Omitted for the viewer token. `target` identifies the button's row for a screen reader. */
export const createActionButton = (label: string, target: string, onClick: () => void): Content =>
  !access.isReadOnly &&
  createElement(
    'button',
    { type: 'button', key: label, ariaLabel: `${label} ${target}`.trim(), onclick: onClick },
    label,
  );

export const createActionGroup = (...buttons: Content[]): Content =>
  flattenContent(buttons).length > 0 && createElement('div', { className: 'actions' }, buttons);

interface CardOptions {
  id: string;
  title: string;
  description?: Content;
  controls?: Content;
  isHalfWidth?: boolean;
}

export const createCard = (
  { id, title, description, controls, isHalfWidth }: CardOptions,
  ...content: Content[]
): Node =>
  createElement(
    'section',
    { id, key: id, className: isHalfWidth ? 'card half' : 'card', ariaLabel: title, tabIndex: -1 },
    createElement(
      'div',
      { className: 'heading' },
      createElement('div', {}, createElement('h2', {}, title), createNote(description)),
      createActionGroup(controls),
    ),
    content,
  );

/** A column without a heading holds buttons. */
export type Column<Row> = [heading: string, render: (row: Row) => Content, className?: 'number'];

export function createTable<Row>(
  rows: Row[],
  getKey: (row: Row) => unknown,
  columns: Column<Row>[],
  emptyText: string,
): Node {
  if (rows.length === 0) return createEmptyState(emptyText);
  const createCell = (row: Row, [heading, render, className]: Column<Row>): Node => {
    const cell = createElement('td', { className: className ?? '' }, createElement('div', {}, render(row)));
    // A narrow screen shows the heading inside the cell.
    if (heading) cell.dataset.label = heading;
    return cell;
  };
  const headings = columns.map(([heading, , className = '']) =>
    createElement(heading ? 'th' : 'td', { className }, heading),
  );
  return createElement(
    'table',
    {},
    createElement('thead', {}, createElement('tr', {}, headings)),
    createElement(
      'tbody',
      {},
      rows.map((row) =>
        createElement(
          'tr',
          { key: JSON.stringify(getKey(row)) },
          columns.map((column) => createCell(row, column)),
        ),
      ),
    ),
  );
}

/** Each button sets the URL parameter `name`. One without a value is inactive, but keeps the focus. */
export function createPager(name: string, buttons: [label: string, value: string | undefined][]): Content {
  const createButton = ([label, value]: (typeof buttons)[number]) =>
    createElement(
      'button',
      {
        type: 'button',
        ariaDisabled: String(value === undefined),
        onclick: () => value !== undefined && updateParameters({ [name]: value }),
      },
      label,
    );
  return (
    buttons.some(([, value]) => value !== undefined) &&
    createElement('div', { className: 'pager' }, buttons.map(createButton))
  );
}

export const createSearchBox = (label: string, search = ''): Node =>
  createElement('input', {
    type: 'search',
    ariaLabel: label,
    placeholder: label,
    defaultValue: search,
    oninput: ({ target }) => updateParameters({ search: (target as HTMLInputElement).value, page: '' }),
  });

export const createSelect = (
  properties: Partial<HTMLSelectElement>,
  options: [value: string, label: string][],
  selectedValue?: string,
): HTMLSelectElement =>
  createElement(
    'select',
    properties,
    options.map(([value, label]) =>
      createElement('option', { key: value, value, defaultSelected: value === selectedValue }, label),
    ),
  );

/** Sets the URL parameter `name`. */
export const createParameterSelect = (
  name: string,
  label: string,
  options: [value: string, label: string][],
  selectedValue?: string,
): Node =>
  createSelect(
    {
      ariaLabel: label,
      onchange: ({ target }) => updateParameters({ [name]: (target as HTMLSelectElement).value, page: '' }),
    },
    options,
    selectedValue,
  );

export const createLabel = (text: string, control: Content): HTMLElement =>
  createElement('label', { key: text }, createElement('span', {}, text), control);
