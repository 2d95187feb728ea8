"""How backends plug in: the contract, the hooks, the registry and the choice of backend."""
