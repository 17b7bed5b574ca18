package e2b

var secretRoutes []route
