// Package rawpeer has only tests. They feed a live messenger with frames that are well
// formed, and that no messenger would send: answers, signals and stream messages for calls in
// any state. Those run on the memory stack, under testing/synctest. Others play a peer of another version.
package rawpeer
