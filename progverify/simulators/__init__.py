"""External simulators, which supply a spec's inputs. They run only in worker processes."""
