"""The stages that `store.stages` declares, a module of the same name each, and what they share."""
