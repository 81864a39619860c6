// Package ibverbs is the provider for cards and Soft-RoCE. It loads libibverbs
// and librdmacm when it is first used, so a program builds without their headers
// and runs without them installed.
//
// abi.h declares what we use of the libraries. shim.h has the little C that
// stands between them and Go: it turns a batch into one call, because a cgo call
// costs about as much as posting a request does. Without cgo the package still
// builds, and [Load] says why it cannot work.
package ibverbs
