_target_: pairs.Pairs
