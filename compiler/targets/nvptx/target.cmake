list(APPEND back_ends NVPTX)
