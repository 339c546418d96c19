name: dac
split: time
