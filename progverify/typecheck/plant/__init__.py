"""Type-checks plants, controllers and machines of controllers."""
