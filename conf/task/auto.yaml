# The command replaces this choice by the one that the labels call for.
defaults:
  - box
