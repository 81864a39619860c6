package msgr

// A CompressionMethod numbers a compression format on the wire. Ceph uses 1 for
// snappy and 3 for zstd.
type CompressionMethod uint32

// A Compressor is one compression format. Package compress has ready ones. Its
// methods run on the loops, several at once.
type Compressor interface {
	Method() CompressionMethod
	// Compress appends the compressed form of src, which is not empty, to dst.
	Compress(dst, src []byte) []byte
	// ExpandedLen returns the size that src claims to expand to. It comes
	// from the peer, and is checked against the limits before Expand.
	ExpandedLen(src []byte) (int, error)
	// Expand fills dst, of that size, exactly. It uses no more memory than is
	// in proportion to dst, whatever src says.
	Expand(dst, src []byte) error
}
