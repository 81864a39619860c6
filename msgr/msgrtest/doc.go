// Package msgrtest has stacks for testing programs that use the messenger.
//
// [Memory] connects the messengers of one process with no descriptors or ports.
// [Faulty] wraps any stack, and cuts, delays, stalls and corrupts its streams,
// on demand or by a seeded [Plan]. Both are ordinary stacks, so the code under
// test needs no hooks. Neither is meant to be fast.
//
// Messengers on a Memory run under testing/synctest, where an hour of heartbeats
// and time-outs takes moments. Make the Memory and its messengers inside the
// bubble, and close the messengers before it ends.
package msgrtest
