"""Other formats to and from PzkM. Internal: use `pzkm.convert`."""
