// The plugin's published main package embeds generated files that its module lacks. They serve only imports.
package main

import (
	"github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"
)

func main() {
	provider.Serve("kubernetes", "4.25.0", []byte("{}"), nil)
}
