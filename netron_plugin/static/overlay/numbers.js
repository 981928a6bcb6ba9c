// Numbers for people to read.

const digits = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
export const percent = new Intl.NumberFormat('en', { style: 'percent', maximumSignificantDigits: 2 });

/** `units` has a name for each factor of 1,000, from `smallest` up. */
const inUnits = (smallest, units) => (amount) => {
    const step = Math.floor(Math.log10(amount / smallest / 0.9995) / 3);
    const unit = Math.max(0, Math.min(step, units.length - 1));
    return `${digits.format(amount / smallest / 1000 ** unit)} ${units[unit]}`;
};

export const FORMATS = {
    seconds: inUnits(1e-6, ['\u00B5s', 'ms', 's']),
    bytes: inUnits(1, ['B', 'kB', 'MB', 'GB', 'TB']),
    count: (amount) => compact.format(amount).replace('B', 'G'),
    error: (amount) =>
        amount === 0 || (amount >= 1e-3 && amount < 1e4) ? digits.format(amount) : amount.toExponential(1),
};

export const plural = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
