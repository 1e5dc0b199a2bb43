"""Makes an update whole or not at all: by showing that it is safe, or else by trying it and undoing it."""
