"""scikit-learn estimators on arrays, with samples or time in rows."""
