"""The scikit-learn estimators, and the models behind them that the detector uses."""
