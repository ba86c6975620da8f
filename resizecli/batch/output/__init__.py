"""Put results in place, whole or not at all, and keep the journal."""
