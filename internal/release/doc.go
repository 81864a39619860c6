// Package release holds us to our two promises, against the release itself: a
// program written for it keeps working, and a cluster upgrades one node at a time.
// It has only tests, which `make compat` runs.
package release
