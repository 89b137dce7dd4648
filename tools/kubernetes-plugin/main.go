// Pulumi's kubernetes provider, built from its Go module for machines that cannot download the plugin.
// The module's own main embeds generated files that the module does not ship; only `import` and `get` read them.
package main

import "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"

// Set by the linker to the version of the Python SDK, or the engine warns of a mismatch.
var version string

func main() {
	provider.Serve("kubernetes", version, []byte("{}"), []byte("{}"))
}
