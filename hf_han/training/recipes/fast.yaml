# The default recipe, then distillation into the smallest network that stays within half a point on validation data.
compress: true
