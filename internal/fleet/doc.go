// Package fleet tests the messenger among the ordinary events of a cluster: names,
// containers, probes, restarts, pauses and certificates. It has only tests.
package fleet
