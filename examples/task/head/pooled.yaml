_target_: frame_class.PooledHead
