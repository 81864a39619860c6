package wire

// Metadata is encoded as
//
//	the size of all that follows (2 bytes), and for each value:
//	the sizes of its key and of itself (2 each), the key, and the value
const (
	// MaxMetadata bounds the whole, and MaxMetadataValues the number of values.
	MaxMetadata       = 16 << 10
	MaxMetadataValues = 256

	metadataHeaderSize = 2
	fieldHeaderSize    = 4
)

// MeasureMetadata returns the encoded size, and the number of values.
func MeasureMetadata(md map[string][]string) (size, values int) {
	size = metadataHeaderSize
	for key, all := range md {
		for _, value := range all {
			size += fieldHeaderSize + len(key) + len(value)
		}
		values += len(all)
	}
	return size, values
}

// AppendMetadata encodes metadata that is within the bounds.
func AppendMetadata(b []byte, md map[string][]string) []byte {
	start := len(b)
	b = append(b, 0, 0)
	for key, all := range md {
		for _, value := range all {
			b = le.AppendUint16(le.AppendUint16(b, uint16(len(key))), uint16(len(value)))
			b = append(append(b, key...), value...)
		}
	}
	le.PutUint16(b[start:], uint16(len(b)-start-metadataHeaderSize))
	return b
}

// ParseMetadata parses the start of a front, and returns the rest. The strings share
// one copy of their bytes.
func ParseMetadata(front []byte) (md map[string][]string, rest []byte, err error) {
	if len(front) < metadataHeaderSize || metadataHeaderSize+int(le.Uint16(front)) > min(len(front), MaxMetadata) {
		return nil, nil, Malformed("a message's metadata is longer than its front, or than %d bytes", MaxMetadata)
	}
	fields, rest := front[metadataHeaderSize:][:le.Uint16(front)], front[metadataHeaderSize+le.Uint16(front):]
	text := string(fields)
	md = map[string][]string{}
	for at, values := 0, 0; at < len(fields); values++ {
		if at+fieldHeaderSize > len(fields) || values == MaxMetadataValues {
			return nil, nil, Malformed("a message's metadata is cut short, or has over %d values", MaxMetadataValues)
		}
		keyAt := at + fieldHeaderSize
		valueAt := keyAt + int(le.Uint16(fields[at:]))
		at = valueAt + int(le.Uint16(fields[at+2:]))
		if at > len(fields) {
			return nil, nil, Malformed("a value overruns a message's metadata")
		}
		key := text[keyAt:valueAt]
		md[key] = append(md[key], text[valueAt:at])
	}
	return md, rest, nil
}

// SkipMetadata returns what follows the metadata of a front that we have encoded.
func SkipMetadata(front []byte) []byte { return front[metadataHeaderSize+le.Uint16(front):] }
