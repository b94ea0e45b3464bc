"""Users' tables and skill folders, atomic writes, the stage cache, and copies of files for other machines."""
