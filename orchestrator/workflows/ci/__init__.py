"""`samebuild ci`: what the jobs that `init --ci` writes do, so that their YAML holds no logic."""
