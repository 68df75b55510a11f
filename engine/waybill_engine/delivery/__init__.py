"""From a row in the queue to an outcome in the ledger."""
