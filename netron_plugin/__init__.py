"""The Netron plugin, its server and the editor. Internal: use `pzkm.view`."""
