"""The machine around a job: folders, processes, ports, addresses and secrets."""
