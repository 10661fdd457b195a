// The console's page loads this module too, so it has no imports.

/** The amount that counts millionths of a US dollar. */
export const USD_AMOUNT = 'usd_micros';
export const MICROS_PER_DOLLAR = 1_000_000;

/** Creating a format takes much longer than a decision. */
const formatsByDigitCount: Intl.NumberFormat[] = [];

/** Returns, for example, `$1,500.00` or `$0.000081`. It is exact by default. */
export function formatDollars(micros: number, maximumFractionDigits = 6): string {
  const format = (formatsByDigitCount[maximumFractionDigits] ??= new Intl.NumberFormat('en-US', {
    style: 'currency',
    currency: 'USD',
    maximumFractionDigits,
  }));
  return format.format(micros / MICROS_PER_DOLLAR);
}
