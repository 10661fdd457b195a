const { default: DefaultSequencer } = require('@jest/test-sequencer');

/** The slowest directories come first, and the unit tests last, so that all workers finish at the same time. */
const DIRECTORY_ORDER = ['system', 'integration/faults', 'model', 'integration', 'store', 'unit'];

const getRank = ({ path, context }) =>
  DIRECTORY_ORDER.findIndex((directory) => path.startsWith(`${context.config.rootDir}/test/${directory}/`));

/** Jest sorts by the durations of the previous run. Without one it sorts by file size, which predicts little. */
module.exports = class Sequencer extends DefaultSequencer {
  sort(tests) {
    return super.sort(tests).sort((first, second) => getRank(first) - getRank(second));
  }
};
