name: uav123
