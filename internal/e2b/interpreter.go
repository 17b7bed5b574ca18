package e2b

var interpreterRoutes []route
