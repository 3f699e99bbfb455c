"""The isolation forest whose leaf counts absorb new records."""
