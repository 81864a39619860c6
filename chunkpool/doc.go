// Package chunkpool hands out counted references to chunks of memory that lie
// outside the Go heap, where a network device can register them.
//
// A [Pool] grows on demand, one [Region] at a time, up to its cap. Each region
// is cut into chunks of one size class. A [Buf] is one reference to a range of
// a chunk, and a [List] is a sequence of them that slices and joins without
// copying. Each event loop takes its chunks through a [Cache] of its own.
//
// On systems other than Linux the regions lie in the Go heap, and have no file.
//
// # Ownership
//
// Whoever holds a Buf releases it exactly once. Assigning a Buf does not make a
// second reference; [Buf.Share] does. A function that takes a Buf borrows it,
// unless it says that it takes it over. The garbage collector does not see
// these bytes, so a slice from [Buf.Bytes] is good only while a reference is
// held. Releasing a chunk that is already free panics. [Config.Debug] also
// poisons freed chunks and names the code that leaked one.
//
// # Exhaustion
//
// At the cap, Get returns [ErrExhausted] and never waits. An event loop then
// stops taking input and asks for a call with [Pool.WhenAvailable]; any other
// goroutine can use [Pool.Wait]. An eighth of the cap is kept for
// [Cache.GetUrgent], so that acknowledgements still flow when data has filled
// the pool.
package chunkpool
