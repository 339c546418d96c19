m: null
