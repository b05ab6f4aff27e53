"""The decision log's tables as format 1 had them, and the migration to each later format."""

from napari_confgrade.results.database import append_only

DECISIONS_FORMAT = 4
SCHEMA = """
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('verdict', 'note', 'undo')),
    slide TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    path TEXT NOT NULL,
    verdict TEXT,
    grade TEXT,
    blind INTEGER NOT NULL DEFAULT 0,
    note TEXT NOT NULL DEFAULT '',
    withdraws INTEGER UNIQUE REFERENCES events,
    model TEXT,
    model_id TEXT,
    model_grade TEXT,
    model_confidence REAL,
    model_flag TEXT,
    thresholds TEXT,
    policy_id TEXT REFERENCES policies
);
CREATE INDEX IF NOT EXISTS events_by_slide ON events (slide);
CREATE TABLE IF NOT EXISTS policies (id TEXT PRIMARY KEY, policy TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS patients (id INTEGER PRIMARY KEY, mapping TEXT NOT NULL);
""" + append_only("events", "policies", "patients")
_ADD_GRADES_SEEN = """
CREATE TABLE IF NOT EXISTS sightings (
    key TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    time TEXT NOT NULL,
    PRIMARY KEY (key, reviewer)
);
""" + append_only("sightings")
_ADD_FINDINGS = """
CREATE TABLE IF NOT EXISTS facts (id INTEGER PRIMARY KEY, facts TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS findings (
    id INTEGER PRIMARY KEY,
    slide TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    wkt TEXT NOT NULL,
    mpp REAL,
    name TEXT NOT NULL,
    grade TEXT NOT NULL,
    note TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    time TEXT NOT NULL,
    removed INTEGER NOT NULL
);
""" + append_only("facts", "findings")
# Format 4 also has the verdict "consensus". `merged` lists the rows that came from another folder,
# `unblinded` the verdicts that the other folder showed not to be blind, and `unsettled` the
# readings that a consensus from there did not know of.
_ADD_SIGN_OUT = """
CREATE TABLE IF NOT EXISTS finding_details (
    finding INTEGER PRIMARY KEY REFERENCES findings,
    kind TEXT NOT NULL,
    replaces TEXT NOT NULL,
    deleted INTEGER NOT NULL,
    area_px REAL,
    length_px REAL
);
CREATE TABLE IF NOT EXISTS merged (source TEXT NOT NULL, row INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS unblinded (event INTEGER PRIMARY KEY REFERENCES events);
CREATE TABLE IF NOT EXISTS unsettled (
    consensus INTEGER NOT NULL REFERENCES events,
    reading INTEGER NOT NULL REFERENCES events,
    PRIMARY KEY (consensus, reading)
);
CREATE TABLE IF NOT EXISTS merged_sightings (
    key TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    time TEXT NOT NULL,
    PRIMARY KEY (key, reviewer, time)
);
""" + append_only("finding_details", "merged", "unblinded", "unsettled", "merged_sightings")
MIGRATIONS = _ADD_GRADES_SEEN, _ADD_FINDINGS, _ADD_SIGN_OUT
