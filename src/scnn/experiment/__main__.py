"""`python -m scnn.experiment OVERRIDES` runs one job for a parent process."""

from scnn.importing import import_for_good

if __name__ == "__main__":
    import_for_good("scnn.experiment.job_process").main()
