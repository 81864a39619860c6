package main

func Example() {
	main()
	// Output: osd.0 says hello
}
