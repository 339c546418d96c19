name: dac
